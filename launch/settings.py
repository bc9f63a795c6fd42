"""Settings for the training loop and its engine."""

from typing import Literal

from pydantic import Field

from chartfuse.data.base.documents import Place, Settings, Several


class TrainSettings(Settings):
    init: Place | None = None
    """A finished run to fine-tune, as at a new site. Its model takes the place of the recipe's, and nothing decays."""
    init_rate: float = Field(default=0.3, gt=0)
    """With `init`, both learning rates are multiplied by this."""
    batch_size: int = Field(default=32, ge=1)
    """Samples per optimizer step, over all ranks."""
    epochs: int = Field(default=3, ge=1)
    """Passes over the training split."""
    max_steps: int | None = Field(default=None, ge=1)
    """The schedule's length in steps. It takes the place of `epochs`."""
    lr: float = Field(default=1e-3, gt=0)
    """The peak learning rate of the towers and the head."""
    adapter_lr: float = Field(default=3e-4, gt=0)
    """The peak learning rate of LoRA."""
    warmup: float = Field(default=0.06, ge=0, lt=1)
    """The share of steps in which the rates rise. They then fall to zero in a line."""
    decay_epochs: float | None = Field(default=100, gt=0)
    """Weight decay of the towers' matrices: at the peak rate it alone would shrink them by e in this many epochs.
    AdamW's decay is at most 5, or a small cohort would learn a constant. LoRA has none."""
    adam_epsilon: float = Field(default=1e-8, gt=0)
    """AdamW's epsilon."""
    clip: float = Field(default=1.0, ge=0)
    """The largest norm of a step's gradient. 0 turns clipping off."""
    validate_steps: int | None = Field(default=None, ge=1)
    """Validate every N steps. It takes the place of `validate_epochs`."""
    validate_epochs: int = Field(default=1, ge=1)
    """Validate every N epochs, and at the end. On a small split, fewer looks choose the checkpoint better."""
    patience: int | None = Field(default=3, ge=1)
    """Stop after this many validations without a better score. Those before LoRA starts do not count."""
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    """Of the LM. `auto` is bf16 where the hardware has it. Trained weights and towers are always fp32."""
    zero_stage: int | None = Field(default=None, ge=0, le=3)
    """DeepSpeed's ZeRO stage. By default 2 under `accelerate launch --use_deepspeed`, and otherwise 0."""
    cpu_offload: bool = False
    """Under ZeRO, keep the optimizer's state in the host's memory, and at stage 3 the LM's weights too."""
    token_budget: int | None = Field(default=None, ge=16)
    """The most tokens whose activations a rank holds at once. It changes memory and speed, not results.
    By default, as many as fit the device's free memory, which is more in scoring than in training."""
    gradient_checkpointing: bool | None = None
    """Recompute each LM layer's activations in the backward pass. By default, where too few tokens fit otherwise."""
    compile: bool | None = None
    """Compile the LM's layers, which takes about a minute. By default on a GPU, unless with ZeRO-3 or 4 bits."""
    kept_states_gb: float = Field(default=100, ge=0)
    """The most that a frozen LM's states may take in `cache`, and never over half of the free disk. Beyond that, the LM
    reads the notes in each epoch. It changes speed, not results."""
    checkpoint_steps: int | None = Field(default=None, ge=1)
    """Save every N steps, besides saving by the clock."""
    checkpoint_minutes: float = Field(default=15, gt=0)
    """Save when this long has passed since the last checkpoint."""
    trackers: Several[Literal["tensorboard", "mlflow", "wandb"]] = []  # noqa: RUF012
    """Also send the settings and the log's numbers to these."""

    def steps(self, steps_per_epoch: int) -> int:
        return self.max_steps or self.epochs * steps_per_epoch


# A run may resume with other values of these.
FREE_KEYS = (
    "init",  # it may move: its contents are compared instead
    "epochs",
    "max_steps",
    "zero_stage",
    "cpu_offload",
    "token_budget",
    "gradient_checkpointing",
    "compile",
    "kept_states_gb",
    "checkpoint_steps",
    "checkpoint_minutes",
    "trackers",
)
