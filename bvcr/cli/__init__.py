"""The commands. Each imports its heavy libraries only once it runs, so that --help is quick."""
