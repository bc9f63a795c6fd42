# Several GPUs of one machine. Give their number with --num_processes; train.zero_stage decides the stage.
compute_environment: LOCAL_MACHINE
distributed_type: DEEPSPEED
deepspeed_config: {zero3_init_flag: false}
num_processes: 2
mixed_precision: "no"  # train.precision decides
