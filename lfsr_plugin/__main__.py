from lfsr_plugin.cli import main

main()
