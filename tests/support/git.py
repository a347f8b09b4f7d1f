"""A user's Git repository, for the tests of the loop from spec to pull request."""

import subprocess


def git(folder, *arguments):
    settings = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    return subprocess.run(["git", *settings, *arguments], cwd=folder, capture_output=True, text=True, check=True).stdout


def commit(folder):
    git(folder, "add", "--all")
    git(folder, "commit", "--message", "Change")
    return git(folder, "rev-parse", "HEAD").strip()
