"""With this folder on PYTHONPATH, each rank that a launcher starts takes the CUDA branch."""

import os

if "LOCAL_RANK" in os.environ:
    from support.cuda_branch import cuda_branch

    held = cuda_branch()
    held.__enter__()
