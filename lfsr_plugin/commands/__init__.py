"""The implementation of each `lfsr` command: loops over scenes, progress and messages."""
