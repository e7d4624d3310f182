from unmirage.workflows.cli import main

main()
