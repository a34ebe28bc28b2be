"""The layers of nets, on tensors whose channels are their fastest axis."""
