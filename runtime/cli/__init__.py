"""The runtime's commands, and what the commands of all packages share."""
