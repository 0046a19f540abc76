from dqnkit.cli import main

main()
