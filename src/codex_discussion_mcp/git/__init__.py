"""Our own use of git. A repository is not trusted: nothing that it configures may run."""
