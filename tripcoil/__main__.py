from tripcoil.cli import main

main()
