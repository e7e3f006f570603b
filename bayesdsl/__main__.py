from bayesdsl.cli import main

main()
