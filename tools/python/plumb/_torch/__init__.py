"""PyTorch's models, through PyTorch's own converter. Only this subpackage imports torch."""
