"""PSRD's reward: phases, self-labels and the model that learns from them."""
