"""The public function behind each command."""
