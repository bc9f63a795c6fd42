# Several machines. Run it on each, with --num_machines, --num_processes (in all), --machine_rank and --main_process_ip.
compute_environment: LOCAL_MACHINE
distributed_type: DEEPSPEED
deepspeed_config: {deepspeed_multinode_launcher: standard, zero3_init_flag: false}
num_machines: 2
num_processes: 16
main_process_port: 29500
rdzv_backend: static
same_network: true
mixed_precision: "no"  # train.precision decides
