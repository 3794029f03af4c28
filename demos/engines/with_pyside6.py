"""PySide6: in a QOpenGLWidget, QPainter draws to one framebuffer object, and the network fills another."""

import time

from PySide6.QtCore import QPointF, QRect, QSize, Qt
from PySide6.QtGui import QColor, QPainter, QSurfaceFormat
from PySide6.QtOpenGL import QOpenGLFramebufferObject, QOpenGLPaintDevice
from PySide6.QtOpenGLWidgets import QOpenGLWidget
from PySide6.QtWidgets import QApplication

import texelnet as tn
from network import glowing_edges


def draw_scene(painter: QPainter, width: int, height: int) -> None:
    painter.fillRect(0, 0, width, height, "cornflowerblue")
    painter.fillRect(0, height * 7 // 10, width, height, "forestgreen")
    painter.setBrush(QColor("gold"))
    painter.drawEllipse(QPointF(width * 0.2, height * 0.25), height * 0.12, height * 0.12)
    painter.translate(width * 0.65, height * 0.45)
    painter.rotate(time.monotonic() * 40 % 360)
    painter.fillRect(-90, -25, 180, 50, "darkred")


class View(QOpenGLWidget):
    def initializeGL(self) -> None:
        self.worker = tn.Worker(glowing_edges())
        self.frameSwapped.connect(self.update)

    def resizeGL(self, width: int, height: int) -> None:
        size = QSize(width // 2, height) * self.devicePixelRatio()
        self.scene = QOpenGLFramebufferObject(size, QOpenGLFramebufferObject.Attachment.CombinedDepthStencil)
        self.result = QOpenGLFramebufferObject(size)

    def paintGL(self) -> None:
        width, height = self.scene.width(), self.scene.height()
        self.scene.bind()
        canvas = QOpenGLPaintDevice(width, height)
        with QPainter(canvas) as painter:
            draw_scene(painter, width, height)
        self.scene.release()

        self.worker.execute(tn.from_texture(self.scene.texture()))
        self.worker.peek_output().to_texture(self.result.texture())

        area, panel = QRect(0, 0, width, height), QRect(self.width() // 2, 0, 90, 30)
        for left, half in (0, self.scene), (width, self.result):
            half.blitFramebuffer(None, area.translated(left, 0), half, area)  # type: ignore[call-overload]
        with QPainter(self) as painter:
            painter.fillRect(panel, QColor(200, 0, 100, 160))
            painter.setPen("white")
            painter.drawText(panel, Qt.AlignmentFlag.AlignCenter, "PySide6")


surface = QSurfaceFormat()
surface.setVersion(4, 3)
surface.setProfile(QSurfaceFormat.OpenGLContextProfile.CoreProfile)
QSurfaceFormat.setDefaultFormat(surface)
application = QApplication()
view = View()
view.setWindowTitle("texelnet in PySide6")
view.setMinimumSize(200, 100)
view.resize(800, 300)
view.show()
application.exec()
