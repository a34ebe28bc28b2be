"""Local, SSH and emulated boards behind one interface."""
