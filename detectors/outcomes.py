"""The words in which applications and labels say how a task went."""

OUTCOMES = {
    **dict.fromkeys(["success", "succeeded", "successful", "ok", "resolved", "completed", "passed", "true"], "success"),
    **dict.fromkeys(["failure", "failed", "fail", "error", "unresolved", "false"], "failure"),
}
