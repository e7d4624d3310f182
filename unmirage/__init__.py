"""Stop vision-language models from describing things that are not in the picture."""
