"""Polls, waits and retries."""


def countdown_poll(s):
    s.user("Wait for the copy.")
    for left in range(200, 0, -5):
        s.call("copy_state", {}, f"copying, about {left}s remaining")


def poll_of_a_position_in_a_film(s):
    s.user("Encode it.")
    for second in range(0, 900, 25):
        s.call("tail", {"file": "encode.log"}, f"time=00:{second // 60:02}:{second % 60:02}.00")


def poll_with_one_number_deep_inside(s):
    s.user("Watch the import.")
    above, below = s.text(), s.text()
    for rows in range(30):
        s.call("report", {"id": 4}, f"{above}\nrows {rows // 2 * 500}\n{below}")


def flagged_poll_that_moves(s):
    s.user("Wait for the cluster.")
    for nodes in range(20):
        s.call("health", {}, f"not ready: {nodes} of 20 nodes", failed=True)


def patient_poll_with_silent_waits(s):
    s.user("Warte auf den Bau.")
    for _ in range(30):
        s.call("stand", {"auftrag": 9}, "Bau dauert an", after=60)


def patient_poll_for_a_file(s):
    s.user("Wait for the export.")
    for _ in range(30):
        s.call("bash", {"command": "sleep 40"}, "", took=40)
        s.call("bash", {"command": "ls out/export.csv"}, "ls: cannot access: No such file", failed=True)


def long_poll(s):
    s.user("Wait for the build.")
    for _ in range(30):
        s.call("build_result", {"id": "b2"}, {"conclusion": None, "phase": "compile"}, took=60)


def hasty_poll_in_another_language(s):
    s.user("Traduis le fichier.")
    for job in s.words(3):
        s.call("lancer", {"fichier": job}, f"tâche {s.hex(6)}")
        for _ in range(5):
            s.call("etat", {"tache": job}, "patientez")
        s.call("etat", {"tache": job}, s.text())


def hasty_poll_of_two_things(s):
    s.user("Run the checks.")
    for _ in range(5):
        s.call("bash", {"command": "gh run view 88 --json status"}, '{"status": "in_progress"}')
        s.call("bash", {"command": "gh run view 88 --log | tail"}, "")


def every_item_fails_twice_first(s):
    s.user("Upload the photos.")
    for name in s.words(12):
        for _ in range(2):
            s.call("upload", {"file": name}, "503 Service Unavailable", failed=True)
        s.call("upload", {"file": name}, "ok")


def backoff_in_the_agents_own_code(s):
    s.user("Fetch the report.")
    for attempt in range(7):
        s.call("report", {}, "rate limit reached", failed=True, after=2**attempt)
    s.call("report", {}, s.text())


def batch_is_rate_limited_and_tried_again(s):
    s.user("Get every price.")
    names = s.words(12)
    for _ in range(2):
        s.batch([("price", {"of": name}, "429") for name in names], failed=True)
    s.batch([("price", {"of": name}, s.text(1)) for name in names])


def constant_check_through_a_job_of_many_hours(s):
    s.user("Process every sample.")
    for name in s.words(40):
        s.call("bash", {"command": f"align {name}"}, f"{s.random.randrange(10**6)} reads", took=600)
        s.call("bash", {"command": "quota"}, "within limits")


def one_long_sleep_between_two_looks(s):
    s.user("Look again in two hours.")
    s.call("inbox", {}, "0 unread")
    s.call("sleep", {"minutes": 120}, "ok", took=7200)
    s.call("inbox", {}, "0 unread")


def poll_that_says_not_yet_in_spanish(s):
    s.user("Espera el informe.")
    for _ in range(25):
        s.call("resultado", {"id": 4}, "Todavía no está listo", failed=True, took=50)


def poll_with_the_pause_before_the_model_call(s):
    s.user("Wait for the approval.")
    for _ in range(28):
        s.call("approval", {"id": 8}, {"approved": False, "reviewer": "ops"})
        s.now += 90


def backoff_before_the_model_call(s):
    s.user("Get the data.")
    for attempt in range(7):
        s.call("api", {"path": "/x"}, {"error": "rate_limited"})
        s.now += 2**attempt


def every_page_fails_twice_first(s):
    s.user("Get these pages.")
    for host in s.words(12):
        for _ in range(2):
            s.call("get", {"url": f"https://{host}.example"}, "502 Bad Gateway", failed=True)
        s.call("get", {"url": f"https://{host}.example"}, s.text())


def gauge_that_stalls_for_a_while(s):
    s.user("Drain the queue.")
    for depth in (900, 750, 610, *[480] * 8, 200, 0):
        s.call("queue_depth", {}, depth)


def poll_with_a_sleep_that_has_no_known_name(s):
    s.user("Emita o certificado.")
    for _ in range(15):
        s.call("estado", {"dominio": "loja"}, {"estado": "VALIDACAO"})
        s.call("aguardar", {"minutos": 2}, "ok", took=120)
