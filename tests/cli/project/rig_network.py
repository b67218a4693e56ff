import torch


def linear(inputs, outputs):
    return torch.nn.Linear(inputs, outputs)
