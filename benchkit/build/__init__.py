"""From a source tree to a bundle."""
