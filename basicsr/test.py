"""Run BasicSR's test pipeline with lfsr_plugin."""

from lfsr_plugin.integration.launch import main

if __name__ == "__main__":
    main("test", __file__)
