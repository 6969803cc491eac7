from napari_pluto.cli.main import main

if __name__ == "__main__":
    main()
