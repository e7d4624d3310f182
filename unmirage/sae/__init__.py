"""SAVE's sparse autoencoder: recording, training and the probe that picks a feature."""
