# One GPU, in a plain process.
compute_environment: LOCAL_MACHINE
distributed_type: "NO"
num_processes: 1
mixed_precision: "no"  # train.precision decides
