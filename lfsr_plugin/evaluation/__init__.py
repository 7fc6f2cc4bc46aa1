"""Scoring and comparing methods: metrics per scene, operation counts and attribution."""
