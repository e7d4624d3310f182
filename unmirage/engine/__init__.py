"""One batched decoding engine on stock transformers modules."""
