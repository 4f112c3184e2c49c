from delayed_fusion_cli.main import main

main()
