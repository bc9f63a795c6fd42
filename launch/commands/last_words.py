"""The message with which a command fails. Any rank may have one, and ranks that share one print it once a node."""

import hashlib
import os
import sys
from pathlib import Path


def print_once(message: str) -> None:
    # The launcher gives each rank a folder, side by side on the node's own disk.
    if error_file := os.environ.get("TORCHELASTIC_ERROR_FILE"):
        said = Path(error_file).parent.with_name(f"said-{hashlib.sha256(message.encode()).hexdigest()}")
        try:
            said.touch(exist_ok=False)
        except FileExistsError:
            return
        except OSError:
            pass  # on a full disk, twice is better than never
    rank = os.environ.get("RANK", "0")
    print(message if rank == "0" else f"{message} (rank {rank})", file=sys.stderr, flush=True)
