// launcher.exe COMMAND: runs the command, and gives it the console event CONSOLE_EVENT once the file TRIGGER exists.
//
// Wine has no console to close. So this does what Windows would: it calls CtrlRoutine on a new thread of the program.

#include <stdlib.h>
#include <wchar.h>
#include <windows.h>

#define POLL_MILLISECONDS 20
#define LAUNCH_FAILED 99

int main(void) {
    wchar_t *command = wcsstr(GetCommandLineW(), L"launcher.exe");
    command = wcschr(command, L' ') + 1;
    STARTUPINFOW startup = {.cb = sizeof startup};
    PROCESS_INFORMATION child;
    if (!CreateProcessW(NULL, command, NULL, NULL, TRUE, 0, NULL, NULL, &startup, &child)) return LAUNCH_FAILED;

    while (GetFileAttributesA(getenv("TRIGGER")) == INVALID_FILE_ATTRIBUTES) {
        if (WaitForSingleObject(child.hProcess, POLL_MILLISECONDS) != WAIT_TIMEOUT) return LAUNCH_FAILED;
    }
    void *routine = GetProcAddress(GetModuleHandleA("kernelbase.dll"), "CtrlRoutine");
    void *event = (void *)(INT_PTR)atoi(getenv("CONSOLE_EVENT"));
    if (!routine || !CreateRemoteThread(child.hProcess, NULL, 0, routine, event, 0, NULL)) return LAUNCH_FAILED;

    DWORD code = LAUNCH_FAILED;
    WaitForSingleObject(child.hProcess, INFINITE);
    GetExitCodeProcess(child.hProcess, &code);
    return code;
}
