"""Commands that measure checkers against people, and ask typed questions about evidence."""

from evalkit.cli.commands import Commands

commands = Commands()
