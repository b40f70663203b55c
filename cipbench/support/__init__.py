"""What every part uses: errors, progress, seeds, files and the state of the process."""
