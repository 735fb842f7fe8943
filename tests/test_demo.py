import re
import signal
import subprocess

from tests.support.servers import TRIPCOIL, request


def test_the_loop_is_stopped_the_healthy_agent_is_untouched_and_the_console_has_data():
    command = [*TRIPCOIL, "demo", "--fast", "--console"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as demo:
        try:
            shown = ""
            for line in demo.stdout:
                shown += line
                if link := re.search(r"(http://\S+)/#/\?token=(\S+)", line):
                    break
            assert "invoice-inv-7 was stopped by the server" in shown
            assert "finished all 40 steps" in shown

            def read(path):
                return request(link[1] + path, token=link[2])[1]

            assert {"block", "stop"} <= {each["action"] for each in read("/v1/sessions/invoice-inv-7")["commands"]}
            healthy = read("/v1/sessions/month-end-close")
            assert (healthy["tool_calls"], healthy["commands"]) == (40, [])
            assert len(read("/v1/approvals")["approvals"]) == 1
            assert read("/v1/services")["services"][0]["phase"] == "open"
        finally:
            demo.send_signal(signal.SIGINT)
        assert (demo.stdout.read(), demo.wait()) == ("", 0)
