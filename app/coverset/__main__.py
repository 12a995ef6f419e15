from coverset.cli import main

main()
