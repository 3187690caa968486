from perfci.commands.terminal import print_table


def test_a_table_cannot_steer_the_terminal(capsys):
    print_table([["name\x1b[2J"], ["chat\x1b[31m\x9b"]])
    printed = capsys.readouterr().out
    assert "name[2J" in printed
    assert "chat[31m" in printed
    assert not {"\x1b", "\x9b"} & set(printed)
