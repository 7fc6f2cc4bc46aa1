"""Run BasicSR's training pipeline with lfsr_plugin."""

from lfsr_plugin.integration.launch import main

if __name__ == "__main__":
    main("train", __file__)
