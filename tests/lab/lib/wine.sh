# shellcheck shell=bash
# A Windows machine under Wine, in $WINEPREFIX. `inside` must run a command in its network namespace.

export WINEDLLOVERRIDES='mscoree,mshtml=' WINEDEBUG=-all NODECONFIG_THROWAWAY=1

# The preloader reserves the addresses that Windows fixes. Without it, Linux's randomly placed heap sometimes covers
# one, and about one program in 3,000 fails to start, with error 1359.
need_wine() { need_packages wine wine64 wine64-preloader gcc-mingw-w64-x86-64-win32; }

# Debian's `wine` script would complain at each call that wine32 is missing.
in_wine() { inside /usr/lib/wine/wine64 "$@"; }

start_wine() {
  need_wine
  mkdir -p "$WINEPREFIX/drive_c/windows/system32"
  # Rust's standard library needs this one function, which Wine 8 lacks.
  x86_64-w64-mingw32-gcc -shared -o "$WINEPREFIX/drive_c/windows/system32/bcryptprimitives.dll" -x c - <<'C'
#include <windows.h>
#include <ntsecapi.h>
__declspec(dllexport) BOOL WINAPI ProcessPrng(BYTE *bytes, SIZE_T count) { return RtlGenRandom(bytes, count); }
C
  # The server must stay, or services end with the last program. The first program's output stays open as long.
  inside wineserver -p </dev/null >>"$WINEPREFIX/log" 2>&1
  in_wine wineboot </dev/null >>"$WINEPREFIX/log" 2>&1
}

stop_wine() {
  [[ ! -d $WINEPREFIX ]] || { wineserver -k && wineserver -w; } 2>/dev/null || true
  rm -rf "$WINEPREFIX"
}
