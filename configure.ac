AC_INIT([quantplan], [0.1.0])
AC_CONFIG_SRCDIR([src/base/status.c])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_HEADERS([config.h])
AM_INIT_AUTOMAKE([foreign subdir-objects -Wall tar-ustar])
AM_SILENT_RULES([yes])

AC_PROG_CC
AC_USE_SYSTEM_EXTENSIONS
AC_SYS_LARGEFILE
AM_PROG_AR
AC_PROG_RANLIB
AC_C_BIGENDIAN([AC_MSG_ERROR([quantplan needs a little-endian machine])])

PKG_CHECK_MODULES([ENGINE], [glib-2.0 >= 2.72 jansson >= 2.14 yaml-0.1 libcurl libxxhash zlib])
PKG_CHECK_MODULES([CURSES], [ncursesw])
PKG_CHECK_MODULES([CMOCKA], [cmocka], [have_cmocka=yes], [have_cmocka=no])
AM_CONDITIONAL([HAVE_CMOCKA], [test "$have_cmocka" = yes])
AC_SEARCH_LIBS([sqrt], [m])
AC_CHECK_HEADER([dnnl.h], [], [AC_MSG_ERROR([quantplan needs oneDNN 2 or 3 (Debian's libdnnl-dev)])])
AC_SEARCH_LIBS([dnnl_sgemm], [dnnl], [], [AC_MSG_ERROR([cannot link with oneDNN; see config.log])])
dnl Only to keep oneDNN from starting threads.
AC_SEARCH_LIBS([omp_set_num_threads], [gomp omp])
dnl What macOS lacks, or spells otherwise.
AC_CHECK_FUNCS([lgetxattr posix_fallocate])
AC_CHECK_MEMBERS([struct stat.st_mtim])

dnl The compiler is asked, as the sources ask it: hosts have other names, such as amd64 and arm64.
AC_CHECK_DECL([__x86_64__])
AC_CHECK_DECL([__aarch64__])
AM_CONDITIONAL([X86_64], [test "$ac_cv_have_decl___x86_64__" = yes])
AM_CONDITIONAL([AARCH64], [test "$ac_cv_have_decl___aarch64__" = yes])

WARNING_CFLAGS="-Wall -Wextra -Wshadow -Wconversion -Wno-sign-conversion -Wformat=2 \
-Wstrict-prototypes -Wmissing-prototypes -Wvla -Wundef"
AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat compiler warnings as errors])])
AS_IF([test "$enable_werror" = yes], [WARNING_CFLAGS="$WARNING_CFLAGS -Werror"])
AC_SUBST([WARNING_CFLAGS])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT
