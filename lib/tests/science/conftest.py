import torch

# These networks are tiny, and idle threads would only spin beside other test processes.
torch.set_num_threads(1)
