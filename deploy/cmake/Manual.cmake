# Man pages, which the programs print themselves, and bash completion, which reads their --help.

foreach(program sdrv-client sdrv-server sdrv-ctl)
  install(FILES deploy/completion.bash RENAME ${program}
          DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
  if(CMAKE_CROSSCOMPILING AND NOT CMAKE_CROSSCOMPILING_EMULATOR)
    continue()
  endif()
  set(page ${PROJECT_BINARY_DIR}/man/${program}.1)
  add_custom_command(
    OUTPUT ${page}
    COMMAND ${CMAKE_COMMAND} -E make_directory man
    COMMAND ${program} --man-page > ${page}
    DEPENDS ${program}
    VERBATIM)
  add_custom_target(${program}-man-page ALL DEPENDS ${page})
  install(FILES ${page} DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
endforeach()
