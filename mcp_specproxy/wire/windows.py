"""Windows has no process groups. A job object ends its members when its last handle closes."""

import sys

if sys.platform == "win32":
    import win32api
    import win32con
    import win32job

    # The stubs say that it returns nothing.
    _job: int = win32job.CreateJobObject(None, "")  # type: ignore[func-returns-value, assignment]
    _limits = win32job.QueryInformationJobObject(_job, win32job.JobObjectExtendedLimitInformation)
    _limits["BasicLimitInformation"]["LimitFlags"] |= win32job.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
    win32job.SetInformationJobObject(_job, win32job.JobObjectExtendedLimitInformation, _limits)

    def tie_to_this_process(pid: int) -> None:
        access = win32con.PROCESS_SET_QUOTA | win32con.PROCESS_TERMINATE
        win32job.AssignProcessToJobObject(_job, win32api.OpenProcess(access, False, pid))
