from klrbench.cli.app import main

main()
