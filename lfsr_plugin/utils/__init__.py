"""File system, allocator, device and option utilities."""
