"""What the torch and vllm engines share, as both load the weights themselves."""
