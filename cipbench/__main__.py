from cipbench.cli import main

main()
