"""Warm processes, each used again only while it would answer as a new one does."""

from __future__ import annotations

import threading
from dataclasses import dataclass
from typing import Any, Dict, Tuple

from mmfit.core.inputs import Inputs
from mmfit.stacks.layout import Layout
from mmfit.stacks.process import Waiting, WorkerProcess

Question = Tuple[str, Dict[str, Any]]  # its name and its arguments

_MOST_PROCESSES = 4  # each holds torch and a package: about a gigabyte


@dataclass
class _Warm:
    process: WorkerProcess
    subject: str = ''  # of its last question

    def can_answer(self, layout: Layout, subject: str, arguments: dict[str, Any]) -> bool:
        if any(arguments.get(name, was) != was for name, was in self.process.fixed.items()):
            return False
        if self.process.ran_undeclared_code and not (subject and subject == self.subject):
            return False
        return self.process.running and not self.process.inputs.changed(layout.environ())


class Pool:
    def __init__(self) -> None:
        self._warm: dict[Layout, _Warm] = {}  # the longest unused first
        self._lock = threading.Lock()

    def close(self) -> None:
        for warm in list(self._warm.values()):
            warm.process.close()

    def ask(
        self,
        layout: Layout,
        question: Question,
        waiting: Waiting,
        subject: str,
        script: Question | None,
    ) -> tuple[Any, Inputs]:
        """The answer, and all that its process has read. A new process first runs `script`.

        Code that imports more code as it runs may choose that by the config. Its process then
        serves only questions with the same `subject`, and none if that is empty.
        """
        with self._lock:
            warm = self._warm.get(layout)
            if warm and warm.can_answer(layout, subject, question[1]):
                self._warm[layout] = self._warm.pop(layout)
            else:
                warm = self._start(layout)
                if script:
                    _run_script(warm.process, script, waiting)
            warm.subject = subject
            return warm.process.ask(*question, waiting), warm.process.inputs

    def ask_new(self, layout: Layout, script: Question, waiting: Waiting) -> Any:
        with self._lock:
            return _run_script(self._start(layout).process, script, waiting)

    def _start(self, layout: Layout) -> _Warm:
        if layout in self._warm:
            self._warm.pop(layout).process.close()
        running = [place for place, warm in self._warm.items() if warm.process.running]
        if len(running) >= _MOST_PROCESSES:
            self._warm.pop(running[0]).process.close()
        self._warm[layout] = _Warm(WorkerProcess(layout))
        return self._warm[layout]


def _run_script(process: WorkerProcess, script: Question, waiting: Waiting) -> Any:
    try:
        answer = process.ask(*script, waiting)
    except BaseException:
        process.close()
        raise
    process.ran_undeclared_code = False  # the layout names the script, and so what that imports
    return answer
