from tt_tensor.cli import main

main()
