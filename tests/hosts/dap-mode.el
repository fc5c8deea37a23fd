;;; Drives warpstep through Emacs's dap-mode, and prints what that has seen. -*- lexical-binding: t -*-
;; Usage: emacs --batch -l dap-mode.el PROGRAM SOURCE, with warpstep on the PATH.

(package-initialize)
(require 'dap-ui)

;; This is the set-up that docs/editors.md gives.
(dap-register-debug-provider "warpstep" (lambda (conf) (plist-put conf :dap-server-path '("warpstep" "dap"))))

(defun wait-for-stop (action)
  (let* ((frame nil)
         (deadline (+ (float-time) 60))
         (dap-stack-frame-changed-hook (list (lambda (session) (setq frame (dap--debug-session-active-frame session))))))
    (funcall action)
    (while (not frame)
      (when (> (float-time) deadline) (error "The program did not stop"))
      (accept-process-output nil 0.05))
    (let* ((session (dap--cur-session))
           (scopes (gethash "scopes" (dap-request session "scopes" :frameId (gethash "id" frame))))
           (locals (dap-request session "variables" :variablesReference (gethash "variablesReference" (elt scopes 0)))))
      (princ (format "line %d:" (gethash "line" frame)))
      (seq-doseq (local (gethash "variables" locals))
        (princ (format " %s=%s" (gethash "name" local) (gethash "value" local))))
      (terpri))))

(let ((program (pop command-line-args-left)))
  (find-file (pop command-line-args-left))
  (forward-line 11)
  (dap-breakpoint-add)
  (cl-letf (((symbol-function 'read-string) (lambda (&rest _) "y < 0")))
    (call-interactively #'dap-breakpoint-condition))
  (wait-for-stop (lambda () (dap-debug (list :type "warpstep" :request "launch" :name "needle" :program program :args "8" :target "virtual"))))
  (wait-for-stop (lambda () (dap--step "stepBack" (dap--cur-session))))
  (dap-disconnect (dap--cur-session)))
