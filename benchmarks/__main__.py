from benchmarks.support.command import main

main()
