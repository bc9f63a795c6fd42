from chartfuse.launch.cli import main

if __name__ == "__main__":
    main()
