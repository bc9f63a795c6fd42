# Two processes on a machine without a GPU. Accelerate's own MULTI_CPU would start only one.
compute_environment: LOCAL_MACHINE
distributed_type: DEEPSPEED
deepspeed_config: {zero3_init_flag: false}
num_processes: 2
mixed_precision: "no"  # train.precision decides
