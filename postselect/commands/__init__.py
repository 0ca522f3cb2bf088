"""One module per command. Each imports its mathematics only when it runs."""
