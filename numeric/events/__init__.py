"""Selection events, each with its own route to its probability and moments."""
